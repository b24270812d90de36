package engine

import (
	"context"
	"errors"

	"instep/internal/config"
	"instep/internal/engine/driver"
	"instep/internal/migrate"
	"instep/internal/migrate/framework"
	"instep/internal/mysql"
	"instep/internal/mysql/alter"
	"instep/internal/mysql/proxy"
	"instep/internal/mysql/source"
)

// MariaDB has no scheme of its own.
var mySQLSchemes = []string{"mysql"}

var mySQLDatabase = driver.Database{Schemes: mySQLSchemes, Configure: configureMySQLDatabase, Proxy: configureMySQLProxy}

var mySQLSource = driver.Source{Schemes: mySQLSchemes, HasZeroDates: true, Home: mySQLHome, Configure: configureMySQLSource}

func configureMySQLDatabase(p *config.Pipeline, trace driver.Trace) (migrate.Opener, error) {
	if len(p.Subscribers) > 0 {
		return nil, errors.New("subscribers are for a postgres:// source; a MySQL replica gets each change from the binlog")
	}
	address, err := mysql.ParseAddress(p.Source.Address)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (migrate.Database, error) {
		return asDatabase(alter.Open(ctx, address, trace))
	}, nil
}

func configureMySQLProxy(p *config.Pipeline, trace driver.Trace) (framework.OpenProxy, error) {
	address, err := mysql.ParseAddress(p.Source.Address)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, setup framework.Setup) (framework.Proxy, error) {
		opened, err := proxy.Open(ctx, address, setup, trace)
		if err != nil {
			return nil, err
		}
		return opened, nil
	}, nil
}

func configureMySQLSource(spec driver.SourceSpec) (driver.OpenSource, error) {
	p := spec.Pipeline
	if len(p.Publications) > 0 {
		return nil, errors.New("a mysql:// source has no publications; choose its tables with tables")
	}
	address, err := mysql.ParseAddress(p.Source.Address)
	if err != nil {
		return nil, err
	}
	settings := source.Config{Address: address, Pipeline: p.Name, Copy: spec.Copy, Patterns: p.Tables, Trace: spec.Trace}
	return func(ctx context.Context) (driver.SourceConn, error) { return source.Open(ctx, settings) }, nil
}

// mySQLHome is the database in the URL.
func mySQLHome(text string) string {
	address, err := mysql.ParseAddress(text)
	if err != nil {
		return "" // configureMySQLSource reports it
	}
	return address.Schema()
}
