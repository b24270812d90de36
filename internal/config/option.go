package config

import (
	"maps"
	"reflect"
	"slices"
	"time"
)

// Option is a key of a copy that belongs to a sink, and has a value of type T. Its name is in lower case.
// The value is checked when the file is read, so a sink need only ask for it with In.
type Option[T any] struct {
	name string
	read func(value) (T, error)
}

// AnyOption is an Option of any type.
type AnyOption interface {
	Name() string
	store(value, Options) error
}

// Options are a copy's values of its sink's own keys.
type Options map[string]any

// Names returns the keys that have a value other than their default, in order.
func (o Options) Names() []string { return slices.Sorted(maps.Keys(o)) }

// Name is the key as a pipeline file has it.
func (o Option[T]) Name() string { return o.name }

// In returns a copy's value, or the zero value if the copy gives none.
func (o Option[T]) In(options Options) T {
	given, _ := options[o.name].(T)
	return given
}

func (o Option[T]) store(v value, options Options) error {
	given, err := o.read(v)
	if err != nil {
		return err
	}
	if !reflect.ValueOf(given).IsZero() {
		options[o.name] = given
	}
	return nil
}

// TextOption is a key whose value is any text that is not blank.
func TextOption(name string) Option[string] { return Option[string]{name, value.text} }

// ListOption is a key whose value is a list of texts, or one text.
func ListOption(name string) Option[[]string] {
	return Option[[]string]{name, func(v value) ([]string, error) { return list(v, value.text) }}
}

// NumberOption is a key whose value is a whole number above 0.
func NumberOption(name string) Option[int] { return Option[int]{name, value.number} }

// DurationOption is a key whose value is a length of time above 0, such as 10s or 7d.
func DurationOption(name string) Option[time.Duration] {
	return Option[time.Duration]{name, value.duration}
}

// TargetOption is a key whose value is a URL or the name of a connection.
func TargetOption(name string) Option[Target] { return Option[Target]{name, value.target} }

// PerTableOption is a key whose value maps "schema.table" to an expression.
func PerTableOption(name string) Option[map[string]string] {
	return Option[map[string]string]{name, value.perTable}
}

// AllowOption is a key for values that a sink cannot store as they are. It is false for stop, which
// stops their table, and true for word. effect completes the sentence "use WORD to let ...".
func AllowOption(name, word, effect string) Option[bool] {
	return Option[bool]{name, func(v value) (bool, error) { return v.allows(word, effect) }}
}
