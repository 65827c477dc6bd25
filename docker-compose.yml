# Copy .env.example to .env, fill in MEMLANE_BOOTSTRAP_KEY, and run `docker compose up`.
services:
  memlane: &memlane
    build: &build
      context: .
      args: [HF_ENDPOINT]
    command: ["memlane", "serve", "--host", "0.0.0.0", "--port", "8484"]
    env_file:
      - path: .env
        required: false
    environment:
      MEMLANE_DATA_DIR: /data
      MEMLANE_BOOTSTRAP_KEY: ${MEMLANE_BOOTSTRAP_KEY:?set it in .env, for instance from `openssl rand -hex 24`}
      MEMLANE_CONFIG: /etc/memlane.toml
    configs:
      - source: settings
        target: /etc/memlane.toml
    ports:
      - "127.0.0.1:8484:8484"
    extra_hosts:
      - "host.docker.internal:host-gateway"
    volumes:
      - memory:/data
    healthcheck:
      test: ["CMD", "env", "no_proxy=*", "python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8484/readyz', timeout=4)"]
      interval: 15s
      timeout: 5s
      start_period: 30s
    stop_grace_period: 70s
    restart: unless-stopped

  # `docker compose up open-webui` serves a chat front end at http://127.0.0.1:3000, with a local model and a
  # Memlane of its own.
  open-webui:
    profiles: [open-webui]
    image: ghcr.io/open-webui/open-webui:main
    environment:
      OPENAI_API_BASE_URL: http://memlane-local:8484/v1
      OPENAI_API_KEY: ${MEMLANE_BOOTSTRAP_KEY}
      ENABLE_FORWARD_USER_INFO_HEADERS: "true"
      # Its own connection to Ollama would go round the memory.
      ENABLE_OLLAMA_API: "false"
    ports:
      - "127.0.0.1:3000:8080"
    volumes:
      - open-webui:/app/backend/data
    depends_on:
      memlane-local:
        condition: service_healthy
      pull-model:
        condition: service_completed_successfully
    restart: unless-stopped

  memlane-local:
    <<: *memlane
    profiles: [open-webui]
    env_file: []
    configs: []
    environment:
      MEMLANE_DATA_DIR: /data
      MEMLANE_BOOTSTRAP_KEY: ${MEMLANE_BOOTSTRAP_KEY}
      MEMLANE_UPSTREAM_URL: http://ollama:11434/v1
      MEMLANE_CONTEXT_TOKENS: "8192"
    ports: []
    volumes:
      - local-memory:/data

  ollama:
    profiles: [open-webui]
    image: ollama/ollama
    environment:
      OLLAMA_CONTEXT_LENGTH: "8192"
    volumes:
      - ollama:/root/.ollama
    healthcheck:
      test: ["CMD", "ollama", "list"]
      interval: 5s
    restart: unless-stopped

  pull-model:
    profiles: [open-webui]
    image: ollama/ollama
    environment:
      OLLAMA_HOST: ollama:11434
    command: ["pull", "llama3.2"]
    depends_on:
      ollama:
        condition: service_healthy

  # `docker compose up proxy-1 proxy-2` serves two replicas on ports 8485 and 8486, with a worker, PostgreSQL and
  # Chroma. Fill in POSTGRES_PASSWORD first. Neither database may be published: Chroma has no authentication.
  proxy-1: &replica
    <<: *memlane
    profiles: [replicas]
    environment:
      MEMLANE_BOOTSTRAP_KEY: ${MEMLANE_BOOTSTRAP_KEY}
      MEMLANE_CONFIG: /etc/memlane.toml
      MEMLANE_DATABASE_URL: postgresql://memlane@postgres/memlane
      MEMLANE_CHROMA_URL: http://chroma:8000
      PGPASSWORD: ${POSTGRES_PASSWORD:-}
    ports:
      - "127.0.0.1:8485:8484"
    volumes: []
    depends_on:
      worker:
        condition: service_started

  proxy-2:
    <<: *replica
    ports:
      - "127.0.0.1:8486:8484"

  worker:
    <<: *replica
    command: ["memlane", "worker"]
    ports: []
    healthcheck:
      disable: true
    depends_on:
      postgres:
        condition: service_healthy
      chroma:
        condition: service_started

  postgres:
    profiles: [replicas]
    image: postgres:17
    environment:
      POSTGRES_USER: memlane
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "memlane"]
      interval: 3s
      start_period: 30s
    restart: unless-stopped

  chroma:
    profiles: [replicas]
    build: *build
    command: ["chroma", "run", "--path", "/data", "--host", "0.0.0.0", "--port", "8000"]
    volumes:
      - chroma:/data
    restart: unless-stopped

configs:
  settings:
    file: ${MEMLANE_CONFIG:-config/empty.toml}

volumes:
  memory:
  postgres:
  chroma:
  local-memory:
  ollama:
  open-webui:
