package schema

import "slices"

// Evidence is what a source knows about a change beyond the two versions of the table.
// The zero value says that no stored value was touched.
type Evidence struct {
	// Doubt, if set, says why any row or value may have changed although the log shows no such change.
	Doubt string
	// Fill gives, for an added column, the one value that all earlier rows read as. An added
	// column that is not in it may hold anything.
	Fill map[ColumnID]Value
	// SameFormulas says that each generated column has kept its expression, whatever identifies that now.
	SameFormulas bool
}

// Effect is what a change does to the rows that a copy holds. Each includes those before it.
type Effect int

// The effects.
const (
	Same    Effect = iota // the versions are equal
	Relabel               // names, nullability or dropped columns: nothing for stored rows
	Fill                  // old rows read a constant in a new column
	Widen                 // old values are kept in a wider type
	Reload                // the values must be read again
)

// Meaning is the effect of a change, and for a Reload its cause.
type Meaning struct {
	Effect Effect
	Why    string
}

// Mean says what the change from one version to the next means. Whatever is not known to keep the
// values is a Reload.
func Mean(from, to *Table, evidence Evidence) Meaning {
	switch {
	case evidence.Doubt != "":
		return Meaning{Reload, evidence.Doubt}
	case from.Equal(to):
		return Meaning{Effect: Same}
	case from.ID != to.ID:
		return Meaning{Reload, "another table took its name"}
	case !slices.Equal(from.Key, to.Key):
		return Meaning{Reload, "its key changed"}
	}
	meaning := Meaning{Effect: Relabel}
	for _, c := range to.Columns {
		m := meanColumn(from, c, evidence)
		if m.Effect == Reload {
			return Meaning{Reload, "column " + c.Name + " " + m.Why}
		}
		meaning.Effect = max(meaning.Effect, m.Effect)
	}
	return meaning
}

func meanColumn(from *Table, c Column, evidence Evidence) Meaning {
	_, constant := evidence.Fill[c.ID]
	switch place := from.Index(c.ID); {
	case place >= 0:
		return meanKept(from.Columns[place], c, evidence)
	case c.ID <= from.LastID:
		return Meaning{Reload, "is now copied"}
	case !constant || c.Formula != "":
		return Meaning{Reload, "was added with a value of its own in each row"}
	}
	return Meaning{Effect: Fill}
}

func meanKept(from, to Column, evidence Evidence) Meaning {
	for id, label := range from.Labels {
		if to.Labels[id] != label && from.Form == to.Form {
			return Meaning{Reload, "has a renamed label"}
		}
	}
	switch {
	case to.Formula != "" && to.Formula != from.Formula && !evidence.SameFormulas:
		return Meaning{Reload, "has a new expression"}
	case to.RefusesZeroDates && !from.RefusesZeroDates && !to.Required && from.Form == to.Form:
		return Meaning{Reload, "may no longer have a zero date as NULL"}
	case from.Type.sameValues(to.Type) && from.Form == to.Form:
		return Meaning{Effect: Relabel}
	case from.Type.FitsIn(to.Type) && from.Declared().FitsIn(to.Declared()):
		return Meaning{Effect: Widen}
	case from.Native == to.Native:
		return Meaning{Reload, "is copied in another form"}
	}
	return Meaning{Reload, "went from " + from.Native + " to " + to.Native}
}
