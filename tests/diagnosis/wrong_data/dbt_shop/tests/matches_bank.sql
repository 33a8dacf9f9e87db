select day, r.revenue
from {{ ref('revenue_by_day') }} as r full join {{ source('finance', 'bank') }} as b using (day)
where r.revenue is distinct from b.revenue
