class IndexAndSeed < ActiveRecord::Migration[6.1]
  class Warehouse < ActiveRecord::Base; end

  def up
    add_index :orders, [:channel, :status]
    add_column :warehouses, :parent_id, :bigint
    Warehouse.transaction(requires_new: true) do
      parent = Warehouse.create!(city: "Porto")
      Warehouse.create!(city: "Braga", parent_id: parent.id)
    end
  end
end
