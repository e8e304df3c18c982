# Every rule that matches a request applies. docs/rules.md describes the format.
rules:
  - name: login
    match: {method: POST, path: /login}
    key: [ip]
    limit: 5/15m

  - name: api
    match: {path: /v1/*}
    key: [header.x-api-key]
    limit: 100/m burst 200
    on_outage: admit

  - name: monthly                 # for callers of /v1/decide, who know the tenant
    match: {plan: [free, trial]}
    key: [tenant]
    limit: 50000
    reset: monthly

  - name: per-address
    match: {ip: "*"}              # not for callers of /v1/decide who name no address
    unless: {ip: [10.0.0.0/8]}
    key: [ip]
    limit: 100/s
