version: 2
sources:
  - name: raw
    schema: Raw
    tables:
      - name: orders
      - name: customers
  - name: finance
    schema: public
    tables:
      - name: bank
models:
  - name: fct_orders
    columns:
      - name: order_id
        data_tests: [unique, not_null]
