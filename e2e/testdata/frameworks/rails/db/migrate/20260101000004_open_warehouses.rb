class OpenWarehouses < ActiveRecord::Migration[6.1]
  class Warehouse < ActiveRecord::Base; end
  class Order < ActiveRecord::Base; end

  def up
    warehouses = ["Malmö", "L'Aquila"].map { |city| Warehouse.create!(city: city) }
    Order.where(id: ..20).find_each do |order|
      order.update!(warehouse_id: warehouses[order.id % 2].id)
    end
  end

  def down
    Order.where(id: ..20).update_all(warehouse_id: nil)
    Warehouse.delete_all
  end
end
