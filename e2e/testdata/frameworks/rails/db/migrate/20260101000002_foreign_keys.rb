class ForeignKeys < ActiveRecord::Migration[6.1]
  def change
    create_table :warehouses do |t|
      t.string :city, limit: 100, null: false
    end
    add_reference :orders, :warehouse, foreign_key: true
    add_index :orders, :referrer_id
    add_foreign_key :orders, :customers, column: :referrer_id
  end
end
