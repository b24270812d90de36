class WidenCustomerId < ActiveRecord::Migration[6.1]
  def up
    retype_key :bigint
  end

  def down
    retype_key :integer
  end

  private

  def retype_key(type)
    mysql = connection.adapter_name == "Mysql2"
    remove_foreign_key :orders, column: :customer_id
    remove_foreign_key :orders, column: :referrer_id
    change_column :customers, :id, type, **(mysql ? { auto_increment: true } : {})
    change_column :orders, :customer_id, type
    change_column :orders, :referrer_id, type
    add_foreign_key :orders, :customers
    add_foreign_key :orders, :customers, column: :referrer_id
  end
end
