{{ config(warn_if='>0', error_if='>500') }}
select * from {{ ref('stg_orders') }} where amount < 6
