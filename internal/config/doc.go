// Package config reads what a user writes: targets, the connections file, pipeline files and text files.
//
// Any value in those may be a password. So an error gives a file and a line, and never quotes a value.
// The package knows no sink: each declares its own keys of a copy as Options.
package config
