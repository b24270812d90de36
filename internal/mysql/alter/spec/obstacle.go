package spec

import (
	"errors"
	"fmt"
)

// obstacle is a reason why no rebuild can make a change, which the server's own ALTER may still make.
type obstacle struct{ error }

// Obstaclef formats such a reason. Package plan adds the ways out that do without a rebuild.
func Obstaclef(format string, args ...any) error { return obstacle{fmt.Errorf(format, args...)} }

// IsObstacle reports whether err comes from Obstaclef.
func IsObstacle(err error) bool {
	_, ok := errors.AsType[obstacle](err)
	return ok
}
