class NewColumns < ActiveRecord::Migration[6.1]
  def change
    add_column :orders, :code, :string, limit: 30
    add_index :orders, :code, unique: true
    add_column :orders, :channel, :string, null: false, default: "web", comment: "Where it was placed"
    add_reference :orders, :source, polymorphic: true
    add_timestamps :orders, null: true
  end
end
