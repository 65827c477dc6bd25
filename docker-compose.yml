# Copy .env.example to .env, fill in MEMLANE_BOOTSTRAP_KEY, and run `docker compose up`.
services:
  memlane:
    build: .
    command: ["memlane", "serve", "--host", "0.0.0.0", "--port", "8484"]
    env_file:
      - path: .env
        required: false
    environment:
      MEMLANE_DATA_DIR: /data
      MEMLANE_BOOTSTRAP_KEY: ${MEMLANE_BOOTSTRAP_KEY:?set it in .env, for instance from `openssl rand -hex 24`}
    ports:
      - "127.0.0.1:8484:8484"
    extra_hosts:
      - "host.docker.internal:host-gateway"
    volumes:
      - memory:/data
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8484/readyz', timeout=4)"]
      interval: 15s
      timeout: 5s
      start_period: 30s
    stop_grace_period: 70s
    restart: unless-stopped

volumes:
  memory:
