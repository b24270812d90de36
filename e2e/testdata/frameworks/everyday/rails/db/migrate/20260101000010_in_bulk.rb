class InBulk < ActiveRecord::Migration[6.1]
  def up
    change_table :customers, bulk: true do |t|
      t.change :address, :text, null: false
      t.integer :points, null: false, default: 0
      t.index :points
    end
  end
end
