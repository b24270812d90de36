exports.config = { transaction: true };

async function retypeKey(knex, type) {
  await knex.schema.alterTable('orders', (table) => {
    table.dropForeign('customer_id');
    table.dropForeign('referrer_id');
  });
  // Knex's alter() would drop the key's default or its AUTO_INCREMENT.
  await knex.raw(
    knex.client.dialect === 'mysql'
      ? `ALTER TABLE customers MODIFY id ${type} UNSIGNED NOT NULL AUTO_INCREMENT`
      : `ALTER TABLE customers ALTER id TYPE ${type}; ALTER SEQUENCE customers_id_seq AS ${type}`,
  );
  await knex.schema.alterTable('orders', (table) => {
    table[type]('customer_id').unsigned().notNullable().alter();
    table[type]('referrer_id').unsigned().alter();
    table.foreign('customer_id').references('customers.id');
    table.foreign('referrer_id').references('customers.id');
  });
}

exports.up = (knex) => retypeKey(knex, 'bigint');

exports.down = (knex) => retypeKey(knex, 'integer');
