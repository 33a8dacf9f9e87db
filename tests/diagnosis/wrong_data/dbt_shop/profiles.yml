shop:
  target: test
  outputs:
    test:
      type: postgres
      host: 127.0.0.1
      port: "{{ env_var('SHOP_PORT') | int }}"
      dbname: "{{ env_var('SHOP_DATABASE') }}"
      user: app
      password: "{{ env_var('SHOP_PASSWORD') }}"
      schema: analytics
