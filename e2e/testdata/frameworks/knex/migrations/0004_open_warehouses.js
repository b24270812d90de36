exports.config = { transaction: true };

exports.up = async (knex) => {
  await knex('warehouses').insert([{ city: 'Malmö' }, { city: "L'Aquila" }]);
  const warehouses = await knex('warehouses').orderBy('id').pluck('id');
  for (const id of await knex('orders').where('id', '<=', 20).pluck('id')) {
    await knex('orders').where({ id }).update({ warehouse_id: warehouses[id % 2] });
  }
};

exports.down = async (knex) => {
  await knex('orders').where('id', '<=', 20).update({ warehouse_id: null });
  await knex('warehouses').delete();
};
