<?xml version="1.0"?>
<net name="running sum" version="11">
  <layers>
    <layer id="0" name="x" type="Parameter" version="opset1">
      <data shape="1..8,2" element_type="f32"/>
      <output><port id="0" precision="FP32" names="x,données"><dim>-1</dim><dim>2</dim></port></output>
    </layer>
    <layer id="1" name="start" type="Parameter" version="opset1">
      <data shape="1,2" element_type="f32"/>
      <output><port id="0" precision="FP32" names="start"><dim>1</dim><dim>2</dim></port></output>
    </layer>
    <layer id="2" name="scan" type="TensorIterator" version="opset1">
      <input><port id="0"/><port id="1"/></input>
      <output><port id="2" precision="FP32" names="sums"><dim>-1</dim><dim>2</dim></port></output>
      <port_map>
        <input external_port_id="0" internal_layer_id="0" axis="0" start="-1" end="0" stride="-1"/>
        <input external_port_id="1" internal_layer_id="1"/>
        <output external_port_id="2" internal_layer_id="3" axis="0"/>
      </port_map>
      <back_edges><edge from-layer="3" to-layer="1"/></back_edges>
      <body>
        <layers>
          <layer id="0" name="row" type="Parameter" version="opset1">
            <data shape="1,2" element_type="f32"/>
            <output><port id="0" precision="FP32"/></output>
          </layer>
          <layer id="1" name="sum" type="Parameter" version="opset1">
            <data shape="1,2" element_type="f32"/>
            <output><port id="0" precision="FP32"/></output>
          </layer>
          <layer id="2" name="add" type="Add" version="opset13">
            <data auto_broadcast="numpy"/>
            <input><port id="0"/><port id="1"/></input>
            <output><port id="2" precision="FP32"/></output>
          </layer>
          <layer id="3" name="next" type="Result" version="opset1"><input><port id="0"/></input></layer>
        </layers>
        <edges>
          <edge from-layer="0" from-port="0" to-layer="2" to-port="0"/>
          <edge from-layer="1" from-port="0" to-layer="2" to-port="1"/>
          <edge from-layer="2" from-port="2" to-layer="3" to-port="0"/>
        </edges>
      </body>
    </layer>
    <layer id="3" name="out" type="Result" version="opset1"><input><port id="0"/></input></layer>
  </layers>
  <edges>
    <edge from-layer="0" from-port="0" to-layer="2" to-port="0"/>
    <edge from-layer="1" from-port="0" to-layer="2" to-port="1"/>
    <edge from-layer="2" from-port="2" to-layer="3" to-port="0"/>
  </edges>
  <rt_info><model_info><labels value="a b"/></model_info></rt_info>
</net>
