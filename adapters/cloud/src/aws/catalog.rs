//! A region's instance types and their prices, from EC2 and the Price List API.

use std::collections::BTreeMap;
use std::sync::Arc;

use ebbtide_engine::model::{Catalog, Price};
use ebbtide_formats::catalog::{AwsGpus, AwsType};
use ebbtide_formats::input::{Decimal, format_rfc3339};
use ebbtide_remote::{Fault, Gate, Permit, retry, wall_time};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::aws::account::pricing_region;
use crate::aws::query::{Call, List, Service};
use crate::aws::{Account, ec2};

const PRICING: (&str, &str) = ("pricing", "2017-10-15");

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page<T> {
    #[serde(rename = "instanceTypeSet", alias = "spotPriceHistorySet")]
    list: List<T>,
    next_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Described {
    instance_type: String,
    hypervisor: String,
    processor_info: Processor,
    v_cpu_info: Cpus,
    memory_info: Memory,
    network_info: Network,
    gpu_info: Gpus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Processor {
    supported_architectures: List<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Cpus {
    default_v_cpus: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Memory {
    size_in_mi_b: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Network {
    maximum_network_interfaces: u32,
    ipv4_addresses_per_interface: u32,
    default_network_card_index: usize,
    network_cards: List<NetworkCard>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NetworkCard {
    maximum_network_interfaces: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Gpus {
    gpus: List<Gpu>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Gpu {
    name: String,
    manufacturer: String,
    count: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SpotPrice {
    instance_type: String,
    spot_price: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Products {
    /// Each is a JSON document of its own.
    price_list: Vec<String>,
    next_token: Option<String>,
}

/// The types that run Linux and have an on-demand price. It makes only reads.
pub async fn current_catalog(account: Account) -> Result<Catalog, Fault> {
    let account = Arc::new(account);
    let service = |api, url| {
        let mut service =
            Service::new(api, url, account.clone(), Arc::new(Gate::new(Permit::default(), 1)))?;
        service.policy = "iam-policy-catalog.json";
        Ok::<_, Fault>(service)
    };
    let ec2 = service(ec2::API, &account.ec2_url)?;
    let described: Vec<Described> =
        all_pages(&ec2, || Call::new("DescribeInstanceTypes").with("MaxResults", 100)).await?;
    let spot_prices = spot_prices(&ec2).await?;
    let prices =
        on_demand_prices(&service(PRICING, &account.pricing_url)?, &account.region).await?;
    let types = described.into_iter().filter_map(|own| {
        let price = *prices.get(&own.instance_type)?;
        let spot_price = spot_prices.get(&own.instance_type).copied();
        Some(own.with_prices(price, spot_price)?.instance_type())
    });
    // The smallest types have no memory left once the kubelet has its share.
    let types = Vec::from_iter(types.filter(|own| own.allocatable.memory > 0));
    if types.is_empty() {
        return Err(Fault::refused(format_args!(
            "AWS lists no instance type with a price in {}",
            account.region
        )));
    }
    Ok(types.into())
}

async fn all_pages<T: DeserializeOwned>(
    ec2: &Service,
    call: impl Fn() -> Call,
) -> Result<Vec<T>, Fault> {
    let mut items = Vec::new();
    let mut token: Option<String> = None;
    loop {
        let page: Page<T> =
            retry(|| ec2.call(call().with_any("NextToken", token.as_ref()))).await?;
        items.extend(page.list.items);
        token = page.next_token.filter(|token| !token.is_empty());
        if token.is_none() {
            return Ok(items);
        }
    }
}

fn price_of(text: &str) -> Option<Price> {
    let millionths = Decimal::parse(text)?.round_times(1_000_000)?;
    u64::try_from(millionths).ok().filter(|&own| own > 0).map(Price)
}

/// By type, the median of its zones' present prices.
async fn spot_prices(ec2: &Service) -> Result<BTreeMap<String, Price>, Fault> {
    let now = format_rfc3339(wall_time().millis());
    let call = || {
        Call::new("DescribeSpotPriceHistory")
            .with("StartTime", &now)
            .with("ProductDescription.1", "Linux/UNIX")
    };
    let mut by_type: BTreeMap<String, Vec<Price>> = BTreeMap::new();
    for own in all_pages::<SpotPrice>(ec2, call).await? {
        by_type.entry(own.instance_type).or_default().extend(price_of(&own.spot_price));
    }
    let medians = by_type.into_iter().filter_map(|(name, mut prices)| {
        prices.sort();
        Some((name, *prices.get(prices.len() / 2)?))
    });
    Ok(medians.collect())
}

async fn on_demand_prices(
    pricing: &Service,
    region: &str,
) -> Result<BTreeMap<String, Price>, Fault> {
    let filters = [
        ("regionCode", region),
        ("operatingSystem", "Linux"),
        ("preInstalledSw", "NA"),
        ("capacitystatus", "Used"),
        ("marketoption", "OnDemand"),
        ("tenancy", "Shared"),
    ];
    let filters =
        filters.map(|(field, value)| json!({"Type": "TERM_MATCH", "Field": field, "Value": value}));
    let mut request = json!({"ServiceCode": "AmazonEC2", "Filters": filters});
    let mut prices = BTreeMap::new();
    loop {
        let read = || {
            pricing.read_json("AWSPriceListService.GetProducts", pricing_region(region), &request)
        };
        let page: Products = retry(read).await?;
        prices.extend(page.price_list.iter().filter_map(|text| product_price(text)));
        match page.next_token.filter(|token| !token.is_empty()) {
            Some(token) => request["NextToken"] = token.into(),
            None => return Ok(prices),
        }
    }
}

/// The keys between `OnDemand` and the price are ids, and a product has one of each.
fn product_price(text: &str) -> Option<(String, Price)> {
    fn only(map: &Value) -> Option<&Value> {
        map.as_object()?.values().next()
    }
    let product: Value = serde_json::from_str(text).ok()?;
    let dimension = only(&only(&product["terms"]["OnDemand"])?["priceDimensions"])?;
    let price = price_of(only(&dimension["pricePerUnit"])?.as_str()?)?;
    Some((product["product"]["attributes"]["instanceType"].as_str()?.to_owned(), price))
}

impl Described {
    /// `None` for a type that cannot run Linux, such as a Mac.
    fn with_prices(self, price: Price, spot_price: Option<Price>) -> Option<AwsType> {
        let architectures = self.processor_info.supported_architectures.items;
        let architecture = architectures.iter().find(|own| *own == "x86_64" || *own == "arm64")?;
        let network = self.network_info;
        // The VPC CNI uses only the default card.
        let card = network.network_cards.items.get(network.default_network_card_index);
        let interfaces =
            card.map_or(network.maximum_network_interfaces, |own| own.maximum_network_interfaces);
        let label = |text: &str| text.to_lowercase().replace(' ', "-");
        let gpus = self.gpu_info.gpus.items.first().filter(|own| own.count > 0);
        Some(AwsType {
            name: self.instance_type,
            vcpus: self.v_cpu_info.default_v_cpus,
            memory_mib: self.memory_info.size_in_mi_b,
            is_arm: architecture == "arm64",
            max_pods: interfaces
                .saturating_mul(network.ipv4_addresses_per_interface.saturating_sub(1))
                .saturating_add(2),
            hypervisor: self.hypervisor,
            gpus: gpus.map(|own| AwsGpus {
                manufacturer: label(&own.manufacturer),
                name: label(&own.name),
                count: own.count,
            }),
            price,
            spot_price,
        })
    }
}
