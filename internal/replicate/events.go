package replicate

import (
	"instep/internal/change"
	"instep/internal/schema"
)

// Begin implements change.Handler.
func (f *follower) Begin(tx change.Tx) { f.cursor.Begin(tx) }

// Row implements change.Handler.
func (f *follower) Row(id schema.TableID, decoder change.Decoder) error {
	f.cursor.NextChange()
	if t := f.tables.Get(id); t != nil {
		return f.writer.addChange(f.ctx, t, decoder)
	}
	return nil
}

// Commit implements change.Handler.
func (f *follower) Commit(order uint64) error {
	f.cursor.End(order)
	f.definer.endTransaction()
	if err := f.dropper.endTransaction(f.ctx); err != nil {
		return err
	}
	return f.atBoundary()
}

// Define implements change.Handler.
func (f *follower) Define(d change.Definition, evidence schema.Evidence) error {
	return f.definer.define(f.ctx, d, evidence)
}

// Truncate implements change.Handler.
func (f *follower) Truncate(id schema.TableID) error {
	if t := f.tables.Get(id); t != nil {
		return f.definer.truncate(f.ctx, t)
	}
	return nil
}

// Drop implements change.Handler. Only a table that the source no longer has under its name is
// dropped. One that the pipeline has merely ceased to list may be the victim of a typo.
func (f *follower) Drop(id schema.TableID) error {
	t := f.tables.Get(id)
	if t == nil {
		return nil
	}
	unlisted, err := f.unfollowed.isUnlisted(f.ctx, t)
	if err != nil {
		return err
	}
	if unlisted {
		return f.unfollowed.keepUnlisted(f.ctx, t)
	}
	return f.dropper.drop(f.ctx, t)
}

// Supersede implements change.Handler.
func (f *follower) Supersede(id schema.TableID) error {
	if t := f.tables.Get(id); t != nil {
		return f.dropper.supersede(f.ctx, t)
	}
	return nil
}

// Doubt implements change.Handler.
func (f *follower) Doubt(id schema.TableID, why string) {
	if t := f.tables.Get(id); t != nil {
		f.tables.Invalidate(t, why)
	}
}

// Cascade implements change.Handler.
func (f *follower) Cascade(id schema.TableID, c change.Cascade) {
	if t := f.tables.Get(id); t != nil {
		f.cascades.Note(t, c)
	}
}

// CatalogScanned implements change.Handler.
func (f *follower) CatalogScanned() {
	f.cursor.AllDefined = true
	f.masker.forgetCatalog()
}
