package syntax

import "errors"

// EndsInside reports whether SQL ends inside a quote, a block comment, a BEGIN ATOMIC body or the rows of a COPY.
func EndsInside(sql string) bool {
	file, _, err := convert(sql, reading{})
	if err != nil {
		return errors.Is(err, errEndsInRows)
	}
	return file.open
}
