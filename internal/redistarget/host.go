package redistarget

// Host returns the host and port that the URL names, which hold no secret. It is empty if the URL is bad.
func (t *Target) Host() string {
	u, err := parseURL(t.rawURL())
	if err != nil {
		return ""
	}
	return u.Host
}
