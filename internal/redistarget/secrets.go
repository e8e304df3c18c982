package redistarget

import (
	"io"
	"log/slog"
	"regexp"
	"slices"
	"strings"
)

// These reach as far as they can, because a mistyped URL's password may hold anything.
var (
	urlUserinfo = regexp.MustCompile(`(?s)://.*@`)
	urlPassword = regexp.MustCompile(`(?s)password=.*`)
)

// secrets are the passwords in use. Errors are filtered because others word
// them: the flag parser quotes a misplaced URL, and Redis the arguments of a
// command that it does not know.
type secrets []string

func (s *secrets) add(password string) {
	if password != "" && !slices.Contains(*s, password) {
		*s = append(*s, password)
	}
}

func (s *secrets) redact(message string) string {
	message = urlUserinfo.ReplaceAllString(message, "://***@")
	message = urlPassword.ReplaceAllString(message, "password=***")
	for _, password := range *s {
		message = strings.ReplaceAll(message, password, "***")
	}
	return message
}

// Logger returns a logger that keeps passwords out of the errors that it writes to w.
func (t *Target) Logger(w io.Writer) *slog.Logger {
	return slog.New(slog.NewTextHandler(w, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
			if err, ok := attr.Value.Any().(error); ok {
				return slog.String(attr.Key, t.Redact(err.Error()))
			}
			return attr
		},
	}))
}
