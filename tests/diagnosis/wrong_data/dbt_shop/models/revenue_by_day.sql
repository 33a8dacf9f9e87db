{{ config(materialized='table') }}

-- One row for each day.
select (placed_at at time zone 'UTC')::date as day, sum(amount) as revenue
from {{ ref('fct_orders') }}
group by 1
