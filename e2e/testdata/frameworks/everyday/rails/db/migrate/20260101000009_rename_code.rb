class RenameCode < ActiveRecord::Migration[6.1]
  def change
    rename_column :orders, :code, :reference
    remove_timestamps :orders, null: true
  end
end
