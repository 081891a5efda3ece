//! A mock of the Price List API's `GetProducts`, with one product on each page.

use axum::Router;
use axum::http::HeaderMap;
use ebbtide_engine::model::Price;
use serde_json::{Value, json};

use crate::net::serve;

/// Returns its URL.
pub async fn price_list(prices: impl IntoIterator<Item = (&'static str, Price)>) -> String {
    let prices = Vec::from_iter(prices);
    let answer = async move |headers: HeaderMap, body: String| {
        assert_eq!(headers["x-amz-target"], "AWSPriceListService.GetProducts");
        assert!(headers["authorization"].to_str().unwrap().contains("/us-east-1/pricing/"));
        let request: Value = serde_json::from_str(&body).unwrap();
        let page: usize = request["NextToken"].as_str().unwrap_or("0").parse().unwrap();
        let (name, price) = prices[page];
        let dimensions =
            json!({"SKU.TERM.RATE": {"unit": "Hrs", "pricePerUnit": {"USD": price.to_string()}}});
        let product = json!({
            "product": {"attributes": {"instanceType": name}},
            "terms": {"OnDemand": {"SKU.TERM": {"priceDimensions": dimensions}}},
        });
        let next = (page + 1 < prices.len()).then(|| (page + 1).to_string());
        json!({"PriceList": [product.to_string()], "NextToken": next}).to_string()
    };
    serve(Router::new().fallback(answer)).await
}
