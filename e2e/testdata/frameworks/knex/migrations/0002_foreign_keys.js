exports.config = { transaction: true };

exports.up = (knex) =>
  knex.schema
    .createTable('warehouses', (table) => {
      table.increments();
      table.string('city', 100).notNullable();
    })
    .alterTable('orders', (table) => {
      table.integer('warehouse_id').unsigned().index().references('warehouses.id');
      table.index('referrer_id');
      table.foreign('referrer_id').references('customers.id');
    });

exports.down = (knex) =>
  knex.schema
    .alterTable('orders', (table) => {
      table.dropForeign('referrer_id');
      table.dropIndex('referrer_id');
      table.dropForeign('warehouse_id');
      table.dropColumn('warehouse_id');
    })
    .dropTable('warehouses');
