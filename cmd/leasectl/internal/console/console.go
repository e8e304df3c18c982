// Package console serves the web page of "leasectl console", and the JSON behind it.
//
// It reads Redis only while a page is asking. The page is the files in web, as they are.
package console

import (
	"context"
	"crypto/rand"
	"embed"
	"io/fs"
	"net/http"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/internal/reportstore"
)

//go:embed web
var embedded embed.FS

// Config is what a console needs from its command.
type Config struct {
	// Connect is tried at each request until it succeeds. The console closes the client.
	Connect func(context.Context) (redis.UniversalClient, error)
	// NewAdmin returns the Admin through which the console reads and changes the fleet.
	NewAdmin func(redis.UniversalClient) *admin.Admin
	Prefix   string
	// Timeout bounds a request's wait for Redis.
	Timeout time.Duration
	// Redact takes passwords out of an error's text.
	Redact func(string) string

	// Target names the Redis on the page.
	Target         string
	ReadOnly, Demo bool
}

// Console is an http.Handler. Close it after its server.
type Console struct {
	http.Handler
	config Config
	token  string

	running context.Context
	stop    context.CancelFunc

	mu    sync.Mutex
	fleet *fleet // nil until Redis has been reached
}

// fleet is what the console knows of one Redis.
type fleet struct {
	*admin.Admin
	client  redis.UniversalClient
	traffic traffic
	scanner scanner
	rules   rulesCache
	log     logCache
}

// New returns a console with a new random token.
func New(config Config) *Console {
	c := &Console{config: config, token: rand.Text()}
	c.running, c.stop = context.WithCancel(context.Background())

	mux := http.NewServeMux()
	web, _ := fs.Sub(embedded, "web") // fails only on a malformed name
	mux.Handle("GET /", http.FileServerFS(web))
	mux.Handle("GET /api/about", answer(c, c.about))
	mux.Handle("POST /api/rules/check", answer(c, checkRules))
	mux.Handle("POST /api/overview", reads(c, (*fleet).overview))
	mux.Handle("POST /api/keys", reads(c, (*fleet).keys))
	mux.Handle("POST /api/keys/find", reads(c, (*fleet).findKey))
	mux.Handle("POST /api/keys/in-force", reads(c, (*fleet).inForce))
	mux.Handle("POST /api/key", reads(c, (*fleet).key))
	mux.Handle("POST /api/key/change", writes(c, (*fleet).changeKey))
	mux.Handle("POST /api/rules", reads(c, (*fleet).rulesState))
	mux.Handle("POST /api/rules/text", reads(c, (*fleet).rulesText))
	mux.Handle("POST /api/rules/diff", reads(c, (*fleet).diffRules))
	mux.Handle("POST /api/rules/apply", writes(c, (*fleet).applyRules))
	mux.Handle("POST /api/changes", reads(c, (*fleet).changes))
	c.Handler = guard(c.token, mux)
	return c
}

// Token is what every request must carry.
func (c *Console) Token() string { return c.token }

type about struct {
	Target   string `json:"target"`
	Prefix   string `json:"prefix"`
	ReadOnly bool   `json:"readOnly"`
	Demo     bool   `json:"demo"`
}

func (c *Console) about(context.Context, struct{}) (about, error) {
	return about{c.config.Target, c.config.Prefix, c.config.ReadOnly, c.config.Demo}, nil
}

func (c *Console) connect(ctx context.Context) (*fleet, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fleet != nil {
		return c.fleet, nil
	}
	client, err := c.config.Connect(ctx)
	if err != nil {
		return nil, err
	}
	f := &fleet{Admin: c.config.NewAdmin(client), client: client}
	f.traffic.store = reportstore.Store{Client: client, Prefix: c.config.Prefix}
	f.scanner.admin, f.scanner.running, f.scanner.redact = f.Admin, c.running, c.config.Redact
	c.fleet = f
	return f, nil
}

// Close ends any scan, and the connection to Redis.
func (c *Console) Close() error {
	c.stop()
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fleet == nil {
		return nil
	}
	return c.fleet.client.Close()
}
