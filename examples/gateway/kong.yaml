# Kong in front of leasegate, as a declarative configuration.
# NOT RUN AGAINST KONG: written from its documentation and the source of its pre-function plugin.
#
# Kong has no forward auth, so a pre-function asks. That needs, in kong.conf:
#   untrusted_lua = sandbox
#   untrusted_lua_sandbox_requires = resty.http
_format_version: "3.0"

services:
  - name: app
    url: http://127.0.0.1:3000
    routes:
      - name: app
        paths: [/]

plugins:
  - name: pre-function
    config:
      access:
        - |
          local http = require "resty.http"

          return function()
            -- Only the headers that rules name. List each one here.
            local headers = {
              ["X-Api-Key"] = kong.request.get_header("X-Api-Key"),
              ["Authorization"] = kong.request.get_header("Authorization"),
              ["X-Forwarded-Method"] = kong.request.get_method(),
              ["X-Forwarded-Host"] = kong.request.get_host(),
              ["X-Forwarded-Uri"] = kong.request.get_path_with_query(),
              ["X-Forwarded-For"] = kong.client.get_forwarded_ip(),
            }
            local client = http.new()
            client:set_timeout(2000)
            local answer, err = client:request_uri("http://127.0.0.1:8080/check", { headers = headers, keepalive_pool = 64 })
            if not answer then
              kong.log.err("leasegate: ", err)
              return kong.response.exit(503) -- to admit instead, only return
            end
            for _, name in ipairs({ "RateLimit", "RateLimit-Policy", "Retry-After" }) do
              if answer.headers[name] then kong.response.set_header(name, answer.headers[name]) end
            end
            if answer.status ~= 200 then return kong.response.exit(answer.status) end
          end
