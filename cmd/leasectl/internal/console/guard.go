package console

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// contentPolicy lets the page load and call nothing but the console, and lets no page frame it.
// Trusted types make the browser itself refuse to turn a string into markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// IsLoopback says that a host, without its port, can only mean this machine.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

// guard passes on only the requests of someone who has the token, made on purpose.
func guard(token string, next http.Handler) http.Handler {
	// Browsers share cookies between ports, so each console needs a name of its own.
	digest := sha256.Sum256([]byte(token))
	cookieName := fmt.Sprintf("tokenlease-%x", digest[:4])
	isToken := func(text string) bool { return subtle.ConstantTimeCompare([]byte(text), []byte(token)) == 1 }
	next = http.NewCrossOriginProtection().Handler(next)

	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "same-origin")
		header.Set("Cache-Control", "no-store")

		// Another site can point its own name at loopback, and the browser then takes the console for a part of it.
		if !IsLoopback((&url.URL{Host: r.Host}).Hostname()) {
			http.Error(w, "The console answers only to localhost and loopback addresses.", http.StatusForbidden)
			return
		}
		cookie, noCookie := r.Cookie(cookieName)
		switch {
		case isToken(r.URL.Query().Get("token")):
			http.SetCookie(w, &http.Cookie{Name: cookieName, Value: token, Path: "/", HttpOnly: true, SameSite: http.SameSiteStrictMode})
		case noCookie != nil || !isToken(cookie.Value):
			http.Error(w, "Open the whole address that leasectl console printed. Its token changes at each start.", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
