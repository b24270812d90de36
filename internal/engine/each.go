package engine

import (
	"errors"
	"fmt"
	"sync"

	"instep/internal/replicate"
)

// EachCopy works on all copies at once. One that fails does not stop the others, and its error names it.
func EachCopy(copies []*replicate.Copy, work func(i int, c *replicate.Copy) error) error {
	errs := make([]error, len(copies))
	var group sync.WaitGroup
	for i, c := range copies {
		group.Go(func() {
			if err := work(i, c); err != nil {
				errs[i] = fmt.Errorf("copy %s: %w", c.Name, err)
			}
		})
	}
	group.Wait()
	return errors.Join(errs...)
}
