class Initial < ActiveRecord::Migration[6.1]
  def change
    create_table :customers, id: :integer do |t|
      t.string :name, limit: 100, null: false
      t.string :address, limit: 500, null: false
    end
    create_table :orders do |t|
      t.references :customer, type: :integer, null: false, foreign_key: true
      t.integer :referrer_id
      t.integer :quantity, null: false
      t.string :status, limit: 20
      t.string :note, limit: 500, null: false
    end
  end
end
