class WithoutTransaction < ActiveRecord::Migration[6.1]
  disable_ddl_transaction!

  def change
    add_index :customers, :name, algorithm: connection.adapter_name == "Mysql2" ? :inplace : :concurrently
    add_index :orders, :channel
  end
end
