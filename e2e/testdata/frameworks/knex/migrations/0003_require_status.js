exports.config = { transaction: true };

exports.up = async (knex) => {
  await knex('orders').whereNull('status').update({ status: 'new' });
  await knex.schema.alterTable('orders', (table) => table.string('status', 20).notNullable().defaultTo('new').alter());
};

exports.down = (knex) => knex.schema.alterTable('orders', (table) => table.string('status', 20).alter());
