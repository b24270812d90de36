exports.config = { transaction: true };

exports.up = (knex) => knex.schema.alterTable('orders', (table) => table.decimal('quantity', 12, 2).notNullable().alter());

exports.down = (knex) => knex.schema.alterTable('orders', (table) => table.integer('quantity').notNullable().alter());
