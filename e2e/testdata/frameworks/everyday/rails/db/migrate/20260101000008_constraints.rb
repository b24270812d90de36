class Constraints < ActiveRecord::Migration[6.1]
  def change
    add_index :orders, [:status, :quantity], order: { quantity: :desc }
    add_check_constraint :orders, "quantity >= 0", name: "orders_quantity_positive"
  end
end
