# The demo's rules. Change one, and watch the overview.
rules:
  - name: api
    match: {path: /v1/*}
    key: [tenant]
    limit: 300/s burst 600

  - name: login
    match: {method: POST, path: /login}
    key: [ip]
    limit: 5/15m

  - name: exports
    match: {path: /export}
    key: [header.x-api-key]
    limit: 20
    reset: daily

  # Counts what it would refuse, and refuses nobody.
  - name: search
    match: {path: /search}
    key: [ip]
    limit: 40/s
    shadow: true
