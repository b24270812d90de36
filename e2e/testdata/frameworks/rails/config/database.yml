production:
  adapter: <%= ENV["DB_ENGINE"] == "mysql" ? "mysql2" : "postgresql" %>
  host: <%= ENV["DB_HOST"] %>
  port: <%= ENV["DB_PORT"] %>
  username: <%= ENV["DB_USER"] %>
  password: <%= ENV["DB_PASSWORD"] %>
  database: <%= ENV["DB_NAME"] %>
  url: <%= ENV["DATABASE_URL"]&.sub(/\Amysql:/, "mysql2:") %>
