select id as order_id, "customerId" as customer_id, "Amount %" as amount, placed_at
from {{ source('raw', 'orders') }}
where status = 'paid'
