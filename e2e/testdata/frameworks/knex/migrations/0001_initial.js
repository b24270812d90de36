exports.config = { transaction: true };

exports.up = (knex) =>
  knex.schema
    .createTable('customers', (table) => {
      table.increments();
      table.string('name', 100).notNullable();
      table.string('address', 500).notNullable();
    })
    .createTable('orders', (table) => {
      table.increments();
      table.integer('customer_id').unsigned().notNullable().index().references('customers.id');
      table.integer('referrer_id').unsigned();
      table.integer('quantity').notNullable();
      table.string('status', 20);
      table.string('note', 500).notNullable();
    });

exports.down = (knex) => knex.schema.dropTable('orders').dropTable('customers');
