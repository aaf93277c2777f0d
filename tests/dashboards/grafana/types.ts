// Grafana's schema as it appears in JSON, where an enum is its string.
import type * as schema from '@grafana/schema/dist/types/raw/dashboard/x/types.gen';
import type * as stat from '@grafana/schema/dist/types/raw/composable/stat/panelcfg/x/types.gen';
import type * as table from '@grafana/schema/dist/types/raw/composable/table/panelcfg/x/types.gen';
import type * as timeseries from '@grafana/schema/dist/types/raw/composable/timeseries/panelcfg/x/types.gen';
import type * as trend from '@grafana/schema/dist/types/raw/composable/trend/panelcfg/x/types.gen';

type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
type Field<Custom> = Json<Omit<schema.FieldConfig, 'custom'> & { custom?: Partial<Custom> }>;

// The schema leaves a data source's own keys to the data source.
interface PrometheusAnnotation extends schema.AnnotationQuery {
  expr: string;
  titleFormat: string;
  textFormat: string;
  useValueForTime?: boolean;
}

export type Dashboard = Json<
  Omit<schema.Dashboard, 'annotations'> & { annotations: { list?: PrometheusAnnotation[] } }
>;

export interface Options {
  stat: Json<stat.Options>;
  table: Json<table.Options>;
  timeseries: Json<timeseries.Options>;
  trend: Json<trend.Options>;
}

export interface Fields {
  stat: Field<never>;
  table: Field<table.FieldConfig>;
  timeseries: Field<timeseries.FieldConfig>;
  trend: Field<trend.FieldConfig>;
}
