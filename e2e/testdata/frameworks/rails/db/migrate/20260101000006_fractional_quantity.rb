class FractionalQuantity < ActiveRecord::Migration[6.1]
  def up
    change_column :orders, :quantity, :decimal, precision: 12, scale: 2
  end

  def down
    change_column :orders, :quantity, :integer
  end
end
