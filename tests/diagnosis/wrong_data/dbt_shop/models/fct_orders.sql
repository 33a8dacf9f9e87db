{{ config(materialized='incremental') }}

select o.order_id, o.amount, o.placed_at, c.country
from {{ ref('stg_orders') }} as o
join {{ source('raw', 'customers') }} as c on c.id = o.customer_id
{% if is_incremental() %}
where o.placed_at > (select max(placed_at) from {{ this }})
{% endif %}
