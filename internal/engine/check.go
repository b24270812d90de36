package engine

import (
	"context"
	"fmt"

	"instep/internal/check"
	"instep/internal/config"
	"instep/internal/engine/driver"
)

// Check reports on the source, each copy and each subscriber, for a run with so many threads.
// A server that cannot be asked is a finding. The error is for a mistake in the file.
func (p *Pipeline) Check(ctx context.Context, threads int) ([]check.Finding, error) {
	var copies []boundCopy
	for _, c := range p.File.Copies {
		bound, err := p.bind(c, threads)
		if err != nil {
			return nil, err
		}
		copies = append(copies, bound)
	}
	var all findings
	if len(copies) > 0 {
		all.addCopies(ctx, copies)
	} else {
		found, err := p.checkDatabase(ctx, p.File.Source)
		all.add("the source", found, err)
	}
	for i, target := range p.File.Subscribers {
		found, err := p.checkDatabase(ctx, target)
		all.addSubscriber(fmt.Sprint("subscriber ", i+1), found, err)
	}
	return all, nil
}

// checkDatabase asks one server what apply needs.
func (p *Pipeline) checkDatabase(ctx context.Context, target config.Target) ([]check.Finding, error) {
	open, err := p.databaseOf(&config.Pipeline{Source: target})
	if err != nil {
		return nil, err
	}
	return checkConn(ctx, open)
}

type checkedConn interface {
	driver.Checker
	Close()
}

func checkConn[C checkedConn](ctx context.Context, open func(context.Context) (C, error)) ([]check.Finding, error) {
	conn, err := open(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Check(ctx)
}

type findings []check.Finding

// add takes what a check of something has found, or why it could not be made.
func (f *findings) add(subject string, found []check.Finding, err error) {
	if err != nil {
		found = []check.Finding{{
			Name:    subject + " can be checked",
			Problem: err.Error(),
			Advice:  "see that it is up, and that its URL in the pipeline is right",
		}}
	}
	*f = append(*f, found...)
}

// addCopies reports on the source, as the first copy finds it, and on each copy.
func (f *findings) addCopies(ctx context.Context, copies []boundCopy) {
	found, err := checkConn(ctx, copies[0].openSource)
	f.add("the source", found, err)
	sourceAnswers := err == nil
	for _, c := range copies {
		name := c.core.Name
		if sourceAnswers {
			found, err := c.core.CheckNames(ctx)
			f.add("the names in "+name, found, err)
		}
		found, err := checkConn(ctx, c.openSink)
		for i := range found {
			found[i].Name = name + ": " + found[i].Name
		}
		f.add("copy "+name, found, err)
		if sourceAnswers && err == nil {
			found, err := c.core.CheckTypes(ctx)
			f.add("the types in "+name, found, err)
		}
	}
}

func (f *findings) addSubscriber(name string, found []check.Finding, err error) {
	var own findings
	own.add("it", found, err)
	for _, finding := range own {
		finding.Name = name + ": " + finding.Name
		if finding.SQL != "" { // check --sql prints SQL for the source only
			finding.Advice = "on " + name + ", run " + finding.SQL
			finding.SQL = ""
		}
		*f = append(*f, finding)
	}
}
