// Package redistarget connects a command to the Redis that its flags and its
// environment name, and keeps the passwords out of its messages.
package redistarget

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/pflag"
)

// The environment variables that a Target reads.
const (
	URLVariable              = "TOKENLEASE_REDIS_URL"
	PasswordVariable         = "TOKENLEASE_REDIS_PASSWORD"
	SentinelPasswordVariable = "TOKENLEASE_SENTINEL_PASSWORD"
)

// errBadURL does not say which part is wrong: in a URL that does not parse, any
// part may be the password.
var errBadURL = errors.New("the Redis URL is not of the form redis[s]://HOST[:PORT][/DB][?OPTIONS];" +
	" percent-encode any password in it, or put it in $" + PasswordVariable)

// A Target is the Redis deployment that the flags and the environment describe.
// It has no default, so that a change never goes to a server that nobody named.
type Target struct {
	// Timeout is how long to wait for each answer from Redis.
	Timeout time.Duration

	url                       string
	caFile, certFile, keyFile string
	getenv                    func(string) string
	secrets                   secrets
}

// New returns a target that reads its environment with getenv.
func New(getenv func(string) string) *Target { return &Target{getenv: getenv} }

// Redact returns message without the passwords that it may hold.
func (t *Target) Redact(message string) string { return t.secrets.redact(message) }

// AddFlags defines --redis, --timeout and the --tls flags.
func (t *Target) AddFlags(flags *pflag.FlagSet) {
	flags.StringVar(&t.url, "redis", "", "the server's `URL` (default $"+URLVariable+")")
	flags.StringVar(&t.caFile, "tls-ca", "", "PEM `FILE` of the authorities to trust in place of the system's")
	flags.StringVar(&t.certFile, "tls-cert", "", "PEM `FILE` of a client certificate")
	flags.StringVar(&t.keyFile, "tls-key", "", "PEM `FILE` of that certificate's key")
	flags.DurationVar(&t.Timeout, "timeout", 5*time.Second, "how long to wait for each answer from Redis")
}

// Named reports whether the flags or the environment name a server.
func (t *Target) Named() bool { return t.rawURL() != "" }

func (t *Target) rawURL() string { return cmp.Or(t.url, t.getenv(URLVariable)) }

// Host returns the host and port that the URL names, which hold no secret. It is empty if the URL is bad.
func (t *Target) Host() string {
	u, err := parseURL(t.rawURL())
	if err != nil {
		return ""
	}
	return u.Host
}

// IsAway reports whether an error of Connect says that Redis did not answer, and may do so later.
func IsAway(err error) bool { return errors.As(err, new(awayError)) }

type awayError struct{ error }

func (e awayError) Unwrap() error { return e.error }

// Open returns a client without calling Redis. Unlike Connect, it cannot find out
// that a URL with one address names a node of a Cluster.
func (t *Target) Open() (redis.UniversalClient, error) {
	rdb, _, err := t.open()
	return rdb, err
}

func (t *Target) open() (redis.UniversalClient, *url.URL, error) {
	if t.Timeout <= 0 {
		return nil, nil, errors.New("--timeout must be positive")
	}
	u, err := parseURL(t.rawURL())
	if err != nil {
		return nil, nil, err
	}
	open := t.single
	if u.Query().Has("master_name") {
		open = t.sentinel
	} else if u.Query().Has("addr") {
		open = t.cluster
	}
	rdb, err := open(u.String())
	return rdb, u, err
}

// Connect returns a client that has reached Redis.
func (t *Target) Connect(ctx context.Context) (redis.UniversalClient, error) {
	rdb, u, err := t.open()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, t.Timeout)
	defer cancel()
	if err := rdb.Ping(ctx).Err(); err != nil && !redis.IsPermissionError(err) {
		_ = rdb.Close()
		if !redis.IsAuthError(err) {
			err = awayError{err}
		}
		return nil, fmt.Errorf("connecting to %s: %w", u.Host, err)
	}

	// One node of a Cluster would answer a scan with only its own share of the keys.
	if single, ok := rdb.(*redis.Client); ok {
		switch mode(ctx, single) {
		case "cluster":
			_ = rdb.Close()
			return t.cluster(u.String())
		case "sentinel":
			_ = rdb.Close()
			return nil, fmt.Errorf("%s is a sentinel: add ?master_name=NAME to the URL", u.Host)
		}
	}
	return rdb, nil
}

// parseURL is stricter than go-redis, which reads a missing host as localhost,
// and the start of a password with a bare "/", "?" or "#" as an address.
func parseURL(raw string) (*url.URL, error) {
	if raw == "" {
		return nil, errors.New("name the server with --redis URL or $" + URLVariable)
	}
	u, err := url.Parse(raw)
	if err != nil || (u.Scheme != "redis" && u.Scheme != "rediss") || u.Hostname() == "" ||
		strings.Contains(raw, "#") || strings.Contains(u.Path+u.RawQuery, "@") {
		return nil, errBadURL
	}
	return u, nil
}

// mode asks with HELLO, which needs no ACL permission. It is "" if the server does not say.
func mode(ctx context.Context, rdb *redis.Client) string {
	hello := redis.NewMapStringInterfaceCmd(ctx, "hello")
	_ = rdb.Process(ctx, hello)
	mode, _ := hello.Val()["mode"].(string)
	return mode
}

func (t *Target) single(rawURL string) (redis.UniversalClient, error) {
	o, err := redis.ParseURL(rawURL)
	if err != nil {
		return nil, errBadURL
	}
	if err := t.configureTLS(o.TLSConfig); err != nil {
		return nil, err
	}
	o.Password = t.password(o.Password, PasswordVariable)
	o.ReadTimeout, o.ContextTimeoutEnabled = t.Timeout, true
	return redis.NewClient(o), nil
}

func (t *Target) cluster(rawURL string) (redis.UniversalClient, error) {
	o, err := redis.ParseClusterURL(rawURL)
	if err != nil {
		return nil, errBadURL
	}
	if err := t.configureTLS(o.TLSConfig); err != nil {
		return nil, err
	}
	o.Password = t.password(o.Password, PasswordVariable)
	o.ReadTimeout, o.ContextTimeoutEnabled = t.Timeout, true
	return redis.NewClusterClient(o), nil
}

func (t *Target) sentinel(rawURL string) (redis.UniversalClient, error) {
	o, err := redis.ParseFailoverURL(rawURL)
	if err != nil || o.MasterName == "" {
		return nil, errBadURL
	}
	if err := t.configureTLS(o.TLSConfig); err != nil {
		return nil, err
	}
	o.Password = t.password(o.Password, PasswordVariable)
	o.SentinelPassword = t.password(o.SentinelPassword, SentinelPasswordVariable)
	o.ReadTimeout, o.ContextTimeoutEnabled = t.Timeout, true
	return redis.NewFailoverClient(o), nil
}

// password prefers the URL's to the environment's, and keeps it out of messages.
func (t *Target) password(fromURL, variable string) string {
	password := cmp.Or(fromURL, t.getenv(variable))
	t.secrets.add(password)
	return password
}

// configureTLS adds the --tls flags to config, which is nil for redis://.
func (t *Target) configureTLS(config *tls.Config) error {
	if config == nil && cmp.Or(t.caFile, t.certFile, t.keyFile) != "" {
		return errors.New("the --tls flags need a rediss:// URL")
	}
	if t.caFile != "" {
		pem, err := os.ReadFile(t.caFile)
		if err != nil {
			return fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("--tls-ca: %s holds no PEM certificate", t.caFile)
		}
	}
	if t.certFile != "" || t.keyFile != "" {
		cert, err := tls.LoadX509KeyPair(t.certFile, t.keyFile)
		if err != nil {
			return fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return nil
}
