# APISIX in front of leasegate, as conf/apisix.yaml in standalone mode.
# NOT RUN AGAINST APISIX: written from the source of its forward-auth plugin.
routes:
  - id: app
    uri: /*
    plugins:
      forward-auth:
        uri: http://127.0.0.1:8080/check
        # APISIX sends no header of the client's but these. List each one that a rule names.
        request_headers: [X-Api-Key, Authorization]
        # These reach the client on a refusal only.
        client_headers: [Retry-After, RateLimit, RateLimit-Policy]
        timeout: 2000
        keepalive_pool: 64
        # While leasegate is down. To admit instead, set allow_degradation: true.
        status_on_error: 503
    upstream:
      type: roundrobin
      nodes:
        "127.0.0.1:3000": 1
#END
