# Envoy in front of: leasegate --grpc-listen 127.0.0.1:8090
# NOT RUN AGAINST ENVOY: written from its API's definitions.
static_resources:
  listeners:
    - address:
        socket_address: {address: 127.0.0.1, port_value: 8000}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: app
                use_remote_address: true  # or the client's X-Forwarded-For would choose its address
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      timeout: 1s              # the default, 20 ms, ends before on_outage can apply
                      failure_mode_deny: true  # the default admits whatever leasegate cannot decide
                      status_on_error: {code: ServiceUnavailable}
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: leasegate}
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: app}
                      # One descriptor with every attribute that the rules name. Without
                      # skip_if_absent, a request that lacks the header is not checked at all.
                      rate_limits:
                        - actions:
                            - remote_address: {}
                            - request_headers: {header_name: ":method", descriptor_key: method}
                            - request_headers: {header_name: ":authority", descriptor_key: host}
                            - request_headers: {header_name: ":path", descriptor_key: path}
                            - request_headers: {header_name: x-api-key, descriptor_key: header.x-api-key, skip_if_absent: true}

  clusters:
    - name: leasegate
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: leasegate
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8090}}}
    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 3000}}}
