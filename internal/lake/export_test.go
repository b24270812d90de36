package lake

import "instep/internal/blob"

// WrapStore puts another store between the lake and its own.
func (l *Lake) WrapStore(wrap func(blob.Store) blob.Store) {
	l.warehouse.Store = wrap(l.warehouse.Store)
}
