package alter

import (
	"context"
	"fmt"

	"instep/internal/migrate"
	"instep/internal/migrate/history"
	"instep/internal/postgres"
	"instep/internal/postgres/alter/fanout"
	"instep/internal/postgres/alter/journal"
	"instep/internal/postgres/alter/parse"
	"instep/internal/postgres/alter/session"
	"instep/internal/postgres/subscribers/topology"
	"instep/internal/postgres/syntax"
	"instep/internal/schema"
)

// Config is a database, and the subscribers that are changed with it.
type Config struct {
	Address     postgres.Address
	Subscribers []postgres.Address
	// Wanted says whether a new table may be published unasked.
	Wanted func(schema.Name) bool
	// Predict has the steps of a plan say what copies will see of them.
	Predict bool
	// Recording, if not nil, is the script, and takes the place of any sources.
	Recording *parse.Recording
	Trace     func(sql string)
}

// Server implements history.Database.
type Server struct {
	config   Config
	sessions *session.Server
	journal  *journal.Journal
	history  *journal.History

	// node is its place among the servers, and topology all of them if it is their source. See discover.
	node     *topology.Node
	topology *topology.Topology
}

// Open connects, and changes nothing.
func Open(ctx context.Context, config Config) (*Server, error) {
	pool, err := config.Address.Pool(ctx, 4, config.Trace)
	if err != nil {
		if postgres.Passing(err) {
			err = fmt.Errorf("%w: %w", migrate.ErrDisconnected, err)
		}
		return nil, err
	}
	sessions, err := session.NewServer(ctx, config.Address, pool, config.Trace)
	if err != nil {
		pool.Close()
		return nil, err
	}
	return newServer(config, sessions), nil
}

func newServer(config Config, sessions *session.Server) *Server {
	return &Server{config: config, sessions: sessions, journal: journal.New(sessions), history: journal.NewHistory(sessions)}
}

// openSubscriber returns one of the topology's servers. It shares the topology's connections, and is not closed.
func (s *Server) openSubscriber(ctx context.Context, node *topology.Node) (fanout.Subscriber, error) {
	sessions, err := session.NewServer(ctx, node.Address, node.Pool, s.config.Trace)
	if err != nil {
		return nil, err
	}
	subscriber := newServer(Config{Address: node.Address, Subscribers: s.config.Subscribers, Trace: s.config.Trace}, sessions)
	subscriber.node = node
	return subscriber, nil
}

// discover finds the server's subscribers, unless it has, or is one itself.
func (s *Server) discover(ctx context.Context, opts migrate.Options) error {
	if s.node != nil {
		return nil
	}
	source := &topology.Node{Name: s.config.Address.Name(), Address: s.config.Address, Pool: s.sessions.Pool}
	found, err := topology.Discover(ctx, source, s.config.Subscribers, opts.IgnoredSlots, s.config.Trace)
	if err != nil {
		return err
	}
	s.node = found.Source
	s.topology = found
	return nil
}

// Load implements migrate.Database.
func (s *Server) Load(ctx context.Context, sources []migrate.Source) (migrate.Script, error) {
	if s.config.Recording == nil {
		return s.LoadTurn(ctx, sources, nil)
	}
	parsed, err := parse.LoadRecording(ctx, s.sessions, s.config.Recording)
	if err != nil {
		return nil, err
	}
	return &script{server: s, parsed: parsed}, nil
}

// LoadTurn implements fanout.Subscriber.
func (s *Server) LoadTurn(ctx context.Context, sources []migrate.Source, stream *fanout.InStream) (migrate.Script, error) {
	parsed, err := parse.Load(ctx, s.sessions, sources)
	if err != nil {
		return nil, err
	}
	return &script{server: s, parsed: parsed, stream: stream}, nil
}

// EndsInside implements migrate.Lexer.
func (s *Server) EndsInside(_ context.Context, sql string) (bool, error) {
	return syntax.EndsInside(sql), nil
}

// Claim implements migrate.Database.
func (s *Server) Claim(ctx context.Context, runID string, tables []string) (context.Context, error) {
	return s.sessions.Claim(ctx, runID, tables)
}

// Release implements fanout.Subscriber.
func (s *Server) Release() { s.sessions.Release() }

// Schema implements migrate.Database.
func (s *Server) Schema() string { return s.sessions.Database }

// Severity implements migrate.Database.
func (s *Server) Severity(err error) migrate.Severity { return session.Severity(err) }

// Close implements migrate.Database.
func (s *Server) Close() {
	s.history.Close()
	s.sessions.Release()
	if s.topology != nil {
		s.topology.Close()
	}
	s.sessions.Pool.Close()
}

// Journal implements migrate.Database.
func (s *Server) Journal() migrate.Journal { return s.journal }

// History implements history.Database.
func (s *Server) History() history.Store { return s.history }

// ToolServer implements history.Database.
func (s *Server) ToolServer() history.ToolServer { return s.history.ToolServer() }

// SessionReset implements history.Database.
func (s *Server) SessionReset(context.Context) (string, error) { return "RESET ALL; RESET ROLE", nil }

var _ history.Database = (*Server)(nil)
