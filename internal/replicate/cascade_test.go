package replicate_test

import (
	"strconv"
	"testing"
	"time"
)

// The parent's key changes again after each of the first two corrections. Whichever table is corrected
// first, the grandchild then holds a value that the child's copy never had.
func TestGrandchildThatIsReadAheadOfACascadingUpdate(t *testing.T) {
	forEachSink(t, sinkKinds, func(t *testing.T, kind sinkKind) {
		inMemory(t, kind, func(p *pipeline) {
			p.source.run(
				create("1", "parents"), put("1", "1", "parent"),
				create("2", "children", references(valueColumn, "parents", "key")), put("2", "c", "1"),
				create("3", "grandchildren", references(valueColumn, "children", "value")), put("3", "g", "1"),
			)
			p.catchUp()
			key := 1
			moveParent := func() {
				p.source.run(update("1", strconv.Itoa(key), keyColumn, strconv.Itoa(key+1)))
				key++
			}
			writes := 0
			p.sink.intercept = func(method string, step func() error) error {
				if method == "Write" {
					writes++
					if writes == 2 || writes == 3 { // the first is the parent's own row
						moveParent()
					}
				}
				return step()
			}
			p.whileRunning(func() {
				time.Sleep(time.Second / 2)
				p.sink.mu.Lock()
				moveParent()
				p.sink.mu.Unlock()
				time.Sleep(5 * time.Second)
			})
			if key != 4 {
				p.fatalf("the parent's key is %d, so the corrections did not come as expected", key)
			}
			p.expectSource()
		})
	})
}
