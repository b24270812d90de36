class RequireStatus < ActiveRecord::Migration[6.1]
  def change
    change_column_default :orders, :status, from: nil, to: "new"
    change_column_null :orders, :status, false, "new"
  end
end
