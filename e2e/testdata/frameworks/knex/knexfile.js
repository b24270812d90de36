const config = {
  client: process.env.DB_ENGINE === 'mysql' ? 'mysql2' : 'pg',
  connection: {
    host: process.env.DB_HOST,
    port: process.env.DB_PORT,
    user: process.env.DB_USER,
    password: process.env.DB_PASSWORD,
    database: process.env.DB_NAME,
  },
};

config.connection = process.env.DATABASE_URL ?? config.connection;

module.exports = config;
