# The routes of traefik.yaml.
http:
  middlewares:
    leasegate:
      forwardAuth:
        # Traefik takes one address. Run a leasegate beside each Traefik, or put
        # several behind one name.
        address: http://127.0.0.1:8080/check
        trustForwardHeader: false

  routers:
    app:
      rule: PathPrefix(`/`)
      middlewares: [leasegate]
      service: app

  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
