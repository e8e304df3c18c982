package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/admin"
	"github.com/tokenlease/tokenlease/cmd/leasectl/internal/display"
	"github.com/tokenlease/tokenlease/lease"
)

// maxCredentialLength is the most that an HTTP server accepts by default.
const maxCredentialLength = http.DefaultMaxHeaderBytes

// bucketOf reads the LIMITER and KEY that args begin with.
func (a *app) bucketOf(args []string) (admin.ID, error) {
	name, err := display.Unquote(args[0])
	if err != nil {
		return admin.ID{}, err
	}
	if args[1] == display.FromStdin {
		key, err := credentialKey(a.stdin)
		return admin.ID{Limiter: name, Key: key}, err
	}
	key, err := display.Unquote(args[1])
	return admin.ID{Limiter: name, Key: key}, err
}

// credentialKey reads one credential, and returns the key that the adapters give it.
func credentialKey(stdin io.Reader) (string, error) {
	text, err := io.ReadAll(io.LimitReader(stdin, maxCredentialLength+1))
	if err != nil {
		return "", fmt.Errorf("reading the credential from standard input: %w", err)
	}
	// A header's value has no white space at its ends, so none can belong to the credential.
	credential := strings.Trim(string(text), " \t\r\n")
	switch {
	case len(text) > maxCredentialLength:
		return "", errors.New("standard input is too long to be a credential")
	case credential == "":
		return "", errors.New("standard input holds no credential")
	case strings.ContainsAny(credential, "\r\n"):
		return "", errors.New("standard input must hold one credential, on one line")
	}
	return lease.HashCredential(credential), nil
}
